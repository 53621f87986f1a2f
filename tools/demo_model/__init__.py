"""The recipe for the demo model: `python -m tools.demo_model --help`."""
