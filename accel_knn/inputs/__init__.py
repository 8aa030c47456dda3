"""Turns whatever the user holds into rows."""
