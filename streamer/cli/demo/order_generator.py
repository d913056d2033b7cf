"""Simulated grocery orders with permanent and seasonal purchase patterns."""

from collections import deque
from itertools import count, cycle
from random import Random
from typing import NamedTuple

from streamer.model.events import Event

WINDOW_SIZE = 1500
ORDERS_PER_SEASON = 900
PATTERN_PROBABILITY = 0.07  # These three probabilities are per order.
SEASONAL_PROBABILITY = 0.16
REFUND_PROBABILITY = 0.02


class Pattern(NamedTuple):
    """An order with `antecedent` probably also contains each of `consequents`."""

    antecedent: str
    consequents: tuple[str, ...]


class Season(NamedTuple):
    announcement: str
    pattern: Pattern
    ends_in_recall: bool = False
    """Whether every order that contains the antecedent is refunded when the season ends."""


BACKGROUND_ITEMS = (
    "whole milk", "sourdough", "eggs", "bananas", "butter", "cheddar", "apples", "onions",
    "potatoes", "tomatoes", "rice", "yoghurt", "orange juice", "chicken thighs", "carrots",
    "oats", "olive oil", "spinach", "dark chocolate", "washing-up liquid", "lemons", "crisps",
    "frozen peas", "mushrooms", "honey", "tinned tuna", "peanut butter", "kitchen roll",
)  # fmt: skip
PERMANENT_PATTERNS = (
    Pattern("spaghetti", ("parmesan",)),
    Pattern("nappies", ("baby wipes",)),
    Pattern("gin", ("tonic water",)),
)
SEASONS = (
    Season("A heatwave: the barbecues come out.", Pattern("charcoal", ("burgers",))),
    Season("The tennis is on.", Pattern("strawberries", ("double cream",))),
    Season("A salad recipe goes viral.", Pattern("watermelon", ("feta",)), ends_in_recall=True),
    Season("The schools go back.", Pattern("lunch box", ("juice cartons",))),
    Season("A cold is going round.", Pattern("tissues", ("lozenges",))),
    Season("Cup final weekend.", Pattern("tortilla chips", ("salsa", "lager"))),
    Season("Everyone is baking.", Pattern("bread flour", ("yeast",)), ends_in_recall=True),
    Season("The first frost.", Pattern("cocoa", ("marshmallows",))),
    Season("Christmas is near.", Pattern("turkey", ("cranberry sauce",))),
    Season("New year, new diet.", Pattern("kale", ("quinoa",))),
)


class OrderGenerator:
    def __init__(self, seed: int) -> None:
        self._random = Random(seed)
        self._order_numbers = count(1)
        self._seasons = cycle(SEASONS)
        self._season: Season | None = None
        self._recent_orders: deque[Event] = deque(maxlen=WINDOW_SIZE)

    def generate_initial_window(self) -> list[Event]:
        """Fill the window. Its oldest orders are seasonal, so their rules are soon removed."""
        self._season = SEASONS[-1]
        events = self.generate_orders(ORDERS_PER_SEASON)
        self._season = None
        return events + self.generate_orders(WINDOW_SIZE - ORDERS_PER_SEASON)

    def generate_orders(self, order_count: int) -> list[Event]:
        """Return `order_count` inserts, interleaved with random deletes of earlier orders."""
        events = []
        for _ in range(order_count):
            order = Event(id=f"order-{next(self._order_numbers)}", items=[*self._generate_basket()])
            self._recent_orders.append(order)
            events.append(order)
            if self._random.random() < REFUND_PROBABILITY:
                events.append(Event(op="delete", id=self._random.choice(self._recent_orders).id))
        return events

    def advance_season(self) -> tuple[str, list[Event]]:
        """End the season. Return the next announcement, and the deletes of a product recall."""
        previous, self._season = self._season, None
        if previous and previous.ends_in_recall:
            antecedent = previous.pattern.antecedent
            orders = [order for order in self._recent_orders if antecedent in (order.items or ())]
            announcement = f"The {antecedent} is recalled: {len(orders)} orders are refunded."
            return announcement, [Event(op="delete", id=order.id) for order in orders]
        self._season = next(self._seasons)
        return self._season.announcement, []

    def _generate_basket(self) -> list[str]:
        random = self._random
        items = random.sample(BACKGROUND_ITEMS, random.randint(1, 3))
        probabilities = dict.fromkeys(PERMANENT_PATTERNS, PATTERN_PROBABILITY)
        if self._season:
            probabilities[self._season.pattern] = SEASONAL_PROBABILITY
        for pattern, probability in probabilities.items():
            if random.random() < probability:
                items.append(pattern.antecedent)
                items += [item for item in pattern.consequents if random.random() < 0.85]
            elif random.random() < probability / 10:
                items.append(random.choice(pattern.consequents))
        return items
