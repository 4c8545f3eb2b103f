"""The web console. Faust and aiohttp are imported only by `tidegate.console.running`."""
