from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.http import HttpResponse, JsonResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from standardwebhooks import Webhook, WebhookVerificationError

import tidewire
from shop.tasks import file_answer

client = tidewire.Client(settings.TIDEWIRE_URL, retry_s=10)


@login_required
def chat(request):
    return render(request, "shop/chat.html", {"tidewire_url": settings.TIDEWIRE_URL})


@require_POST
@login_required
def ask(request):
    messages = [{"role": "user", "content": request.POST["question"]}]
    try:
        generation = client.create(
            {"model": "claude-sonnet-5-6", "max_tokens": 1024, "messages": messages},
            customer=str(request.user.pk),
            conversation=f"user-{request.user.pk}",
            follows="latest",
            on_busy="enqueue",
            run_tools=["recent_orders", "cancel_order"],
            viewer={"view": "text"},
            webhook_url=request.build_absolute_uri(reverse("webhook")),
        )
    except tidewire.TidewireError as error:
        return JsonResponse({"error": error.message}, status=error.status)
    return JsonResponse({"ws_url": generation.ws_url})


@require_POST
@csrf_exempt
def webhook(request):
    try:
        event = Webhook(settings.TIDEWIRE_WEBHOOK_SECRET).verify(request.body, dict(request.headers))
    except (WebhookVerificationError, ValueError):
        return HttpResponse(status=401)
    if event["type"] == "generation.completed":
        file_answer.delay(event["data"]["id"])
    return HttpResponse(status=204)
