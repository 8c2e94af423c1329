"""Measurements that come from files and tables."""
