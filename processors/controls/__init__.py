"""One module per control: its rows and its rule."""
