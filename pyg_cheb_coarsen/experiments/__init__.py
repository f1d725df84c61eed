"""Recipes, the one training loop, and the command."""
