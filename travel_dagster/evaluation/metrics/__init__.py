"""The metrics of a backtest. Every module of this package is imported for its `@register`s."""
