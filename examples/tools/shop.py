"""A tool loop. From this folder, start the system with the tool, and then run this file to use it:

TIDEWIRE_TOOLS=shop tidewire dev
TIDEWIRE_API_KEY=... python shop.py
"""

import tidewire

ORDERS = {
    "customer-1": [{"item": "Oilskin coat", "status": "shipped"}, {"item": "Tide clock", "status": "packing"}]
}


@tidewire.tool(label="Looking up your orders…", idempotent=True)
def recent_orders(context: tidewire.ToolContext, count: int = 5) -> list[dict[str, str]]:
    """List the customer's latest orders.

    Args:
        count: How many to return.
    """
    return ORDERS.get(context.customer or "", [])[:count]


if __name__ == "__main__":
    question = [{"role": "user", "content": "Where is my coat?"}]
    with tidewire.Client() as client:
        request = {"model": "claude-sonnet-5-6", "max_tokens": 1024, "messages": question}
        generation = client.create(request, run_tools=["recent_orders"], customer="customer-1")
        for update in client.stream(generation.id):
            for event in update.events:
                if event["type"] == "generation.tool":
                    print(event["label"], event["state"])
        print(update.text)
