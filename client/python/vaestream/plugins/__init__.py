"""Plug-ins that other servers load through entry points. See docs/plugins.md."""
