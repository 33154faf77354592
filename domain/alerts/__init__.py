"""Alerts, the findings that open them, and the webhooks that carry them."""
