"""Frozen controls, workflows and schedules, and the catalog that checks them."""
