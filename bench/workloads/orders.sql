-- A shop's database: bulk inserts, indexes, joins, windows, text and updates.
-- sqlite3 :memory: '.parameter set @orders 500000' '.read orders.sql'
CREATE TABLE customers(id INTEGER PRIMARY KEY, name TEXT, region INTEGER);
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, day INTEGER, cents INTEGER, note TEXT);

INSERT INTO customers
SELECT value, printf('customer %05x', value * 40503 % 1048573), value * 7 % 23 FROM generate_series(1, @orders / 10);

WITH RECURSIVE draws(id, draw) AS (
    SELECT 1, 12345 UNION ALL SELECT id + 1, draw * 48271 % 2147483647 FROM draws WHERE id < @orders
)
INSERT INTO orders
SELECT id, 1 + draw % (@orders / 10), draw / 7 % 365, draw / 11 % 50000, printf('item %d, lot %x', draw % 997, draw)
FROM draws;

CREATE INDEX orders_by_customer ON orders(customer, day);
CREATE INDEX orders_by_note ON orders(note);

SELECT region, count(*), sum(cents), count(DISTINCT day)
FROM orders JOIN customers ON customers.id = customer GROUP BY region ORDER BY region;

SELECT max(running), sum(place) FROM (
    SELECT sum(cents) OVER by_day AS running, rank() OVER by_day AS place
    FROM orders WINDOW by_day AS (PARTITION BY customer ORDER BY day)
);

SELECT substr(upper(note), 1, 6) AS prefix, count(*), max(date('2020-01-01', day || ' days'))
FROM orders WHERE note LIKE '%lot %a%' GROUP BY prefix ORDER BY prefix;

SELECT name FROM customers
ORDER BY (SELECT sum(cents) FROM orders WHERE customer = customers.id) DESC, id LIMIT 10;

UPDATE orders SET cents = cents * 9 / 10, note = replace(note, 'item', 'sale') WHERE day % 5 = 0;
DELETE FROM orders WHERE cents < 10000;
SELECT count(*), sum(cents), min(note), max(note) FROM orders;
