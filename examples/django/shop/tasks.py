from celery import shared_task

import tidewire
from shop.models import Answer, Order


@shared_task
def file_answer(generation_id):
    generation = tidewire.Client().get(generation_id)
    fields = {"user_id": generation.customer, "text": generation.text}
    Answer.objects.update_or_create(generation=generation.id, defaults=fields)  # a webhook may come twice


@shared_task
def recall_parcel(order_id):
    Order.objects.filter(pk=order_id).update(status="cancelled")
