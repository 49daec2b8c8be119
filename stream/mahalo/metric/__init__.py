"""Mahalanobis metrics, fitted to a reference set or learned from labels, and neighbour search under them."""

from mahalo.metric.metric import Metric
from mahalo.metric.search import Index

__all__ = ["Index", "Metric"]
