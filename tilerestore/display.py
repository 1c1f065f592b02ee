"""Short text and HTML displays, from one table of facts."""

import html
from abc import ABC, abstractmethod


class Described(ABC):
    """Shows its `facts`, and computes nothing to do so."""

    @abstractmethod
    def facts(self) -> dict[str, str]: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n{as_lines(self.facts(), indent='  ')}"

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align:left">{1}</{0}>'.format
        rows = [cell("th", html.escape(name)) + cell("td", html.escape(text)) for name, text in self.facts().items()]
        return f"<table><caption>{type(self).__name__}</caption>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def as_lines(facts: dict[str, str], indent: str = "") -> str:
    width = max(map(len, facts), default=0)
    return "\n".join(f"{indent}{name:{width}}  {text}" for name, text in facts.items())
