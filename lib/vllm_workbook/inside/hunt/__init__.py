"""The search for new defects, as it runs in a build. Nothing here yields a verdict."""
