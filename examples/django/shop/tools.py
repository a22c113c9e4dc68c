import tidewire
from shop.models import Order
from shop.tasks import recall_parcel


@tidewire.tool(label="Looking up your orders…", idempotent=True)
def recent_orders(context: tidewire.ToolContext):
    """List the customer's latest orders."""
    return Order.objects.filter(user_id=context.customer).order_by("-id").values("id", "item", "status")[:10]


@tidewire.tool(label="Cancelling your order…")
def cancel_order(context: tidewire.ToolContext, order_id: int):
    """Cancel one of the customer's orders."""
    if not Order.objects.filter(pk=order_id, user_id=context.customer).exists():
        raise tidewire.ToolError("This customer has no such order.")
    recall_parcel.delay(order_id)
    return "The order is being cancelled."
