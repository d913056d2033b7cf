"""A seeded random workload of SQL statements, and the queries that give its baskets.

Each line repeats its order's status and time, so one workload serves one table and two.
"""

import random

SCHEMA = """
CREATE TABLE orders (
    id         bigint PRIMARY KEY,
    status     char(10) NOT NULL,
    ordered_at timestamp NOT NULL
);
CREATE TABLE order_lines (
    id         bigint PRIMARY KEY,
    order_id   bigint NOT NULL REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE,
    sku        numeric(10, 0) NOT NULL,
    quantity   numeric(10, 3) NOT NULL,
    refunded   numeric(10, 2) NOT NULL DEFAULT 0,
    channel    text DEFAULT 'test',
    status     char(10) NOT NULL,
    ordered_at timestamp NOT NULL
);
"""
TIMEZONE = "Asia/Tokyo"
LINE_FILTER = "channel != 'test' && (quantity < `0` || quantity > refunded)"
ORDER_FILTER = "status != 'cancelled'"
BASKET_QUERY = f"""
SELECT order_id, sku, (extract(epoch FROM o.ordered_at AT TIME ZONE '{TIMEZONE}') * 1e6)::bigint
FROM order_lines JOIN orders o ON o.id = order_id
WHERE o.status <> 'cancelled' AND o.ordered_at > now() - interval '30 days'
    AND channel IS DISTINCT FROM 'test' AND (quantity < 0 OR quantity > refunded)
GROUP BY 1, 2, 3 HAVING sum(quantity) > 0;
"""
_LOCAL_NOW = f"(now() AT TIME ZONE '{TIMEZONE}')"


class SqlWorkload:
    """Statements choose rows by id, and one whose row no longer exists changes nothing."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._last_order_id = self._last_line_id = 0
        self._order_ids, self._line_ids, self._expired_order_ids = [], [], set()

    def generate_statements(self, count):
        generators = {
            self._insert_order: 8,
            self._insert_line: 2,
            self._insert_refund: 3,
            self._update_line: 4,
            self._move_line: 1,
            self._delete_line: 1,
            self._change_line_key: 1,
            self._change_order_key: 1,
            self._update_status: 3,
            self._redate_order: 2,
            self._delete_order: 1,
        }
        chosen = self._random.choices(list(generators), list(generators.values()), k=count - 1)
        return "\n".join(
            f"BEGIN; {generate()} COMMIT;" for generate in [self._insert_order, *chosen]
        )

    def empty_tables(self, can_truncate):
        """After a TRUNCATE the ids start again, as with RESTART IDENTITY."""
        self._order_ids, self._line_ids = [], []
        if not can_truncate:
            return "DELETE FROM orders;"
        self._last_order_id = self._last_line_id = 0
        self._expired_order_ids = set()
        return "TRUNCATE orders CASCADE;"

    def _create_order_id(self):
        self._last_order_id += 1
        self._order_ids.append(self._last_order_id)
        return self._last_order_id

    def _create_line_id(self):
        self._last_line_id += 1
        self._line_ids.append(self._last_line_id)
        return self._last_line_id

    def _choose_order_id(self):
        return self._random.choice(self._order_ids)

    def _choose_line_id(self):
        return self._random.choice(self._line_ids)

    def _choose_sku(self):
        return self._random.randrange(1000, 1008)

    def _choose_quantity(self):
        return self._random.choice([1, 2, 10, 0.5, 1000])

    def _insert_order(self):
        order_id = self._create_order_id()
        time = f"{_LOCAL_NOW} - interval '{self._random.choice([0, 5, 200])} hours'"
        lines = [self._insert_line(order_id) for _ in range(self._random.randint(1, 5))]
        return f"INSERT INTO orders VALUES ({order_id}, 'paid', {time}); {' '.join(lines)}"

    def _insert_line(self, order_id=None):
        channel = self._random.choice(["NULL"] * 5 + ["'web'"] * 4 + ["'test'"])
        return (
            f"INSERT INTO order_lines SELECT {self._create_line_id()}, id, {self._choose_sku()}, "
            f"{self._choose_quantity()}, 0, {channel}, status, ordered_at FROM orders "
            f"WHERE id = {order_id or self._choose_order_id()};"
        )

    def _insert_refund(self):
        line_id, share = self._choose_line_id(), self._random.choice([1, 0.5])
        return (
            f"INSERT INTO order_lines SELECT {self._create_line_id()}, order_id, sku, "
            f"-{share} * quantity, 0, channel, status, ordered_at FROM order_lines "
            f"WHERE id = {line_id};"
        )

    def _update_line(self):
        assignment = self._random.choice(
            [
                f"sku = {self._choose_sku()}",
                f"quantity = {self._choose_quantity()}",
                f"refunded = {self._random.choice(['quantity', 9, 0])}",
            ]
        )
        return f"UPDATE order_lines SET {assignment} WHERE id = {self._choose_line_id()};"

    def _move_line(self):
        return (
            "UPDATE order_lines l SET (order_id, status, ordered_at) = "
            "(o.id, o.status, o.ordered_at) FROM orders o "
            f"WHERE o.id = {self._choose_order_id()} AND l.id = {self._choose_line_id()};"
        )

    def _delete_line(self):
        return f"DELETE FROM order_lines WHERE id = {self._choose_line_id()};"

    def _change_line_key(self):
        line_id = self._choose_line_id()
        return f"UPDATE order_lines SET id = {self._create_line_id()} WHERE id = {line_id};"

    def _change_order_key(self):
        order_id, new_id = self._choose_order_id(), self._create_order_id()
        if order_id in self._expired_order_ids:
            self._expired_order_ids.add(new_id)
        return f"UPDATE orders SET id = {new_id} WHERE id = {order_id};"

    def _update_order(self, order_id, assignment):
        return (
            f"UPDATE orders SET {assignment} WHERE id = {order_id}; "
            f"UPDATE order_lines SET {assignment} WHERE order_id = {order_id};"
        )

    def _update_status(self):
        status = self._random.choice(["cancelled", "paid", "shipped"])
        return self._update_order(self._choose_order_id(), f"status = '{status}'")

    def _redate_order(self):
        """An expired order stays expired, because the service has erased its lines."""
        order_id = self._random.choice(self._order_ids[-20:])
        if self._random.random() < 0.3:
            self._expired_order_ids.add(order_id)
        age_days = 60 if order_id in self._expired_order_ids else self._random.randrange(20)
        return self._update_order(
            order_id, f"ordered_at = {_LOCAL_NOW} - interval '{age_days} days'"
        )

    def _delete_order(self):
        return f"DELETE FROM orders WHERE id = {self._choose_order_id()};"
