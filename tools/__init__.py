"""Development tools. The engine needs none of them to run."""
