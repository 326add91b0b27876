"""Who a caller is, and what a route asks of them."""
