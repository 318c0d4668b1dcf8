"""Month-end job: index the invoice export, then stream the bank's payments against it."""

import csv
import random
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

INVOICES = 450_000


@dataclass
class Invoice:
    customer: str
    issued: str
    amount: Decimal
    memo: str


def amount_of(number):
    return f"{number * 7919 % 5000 + 10}.{number % 100:02d}"


def invoice_export():
    yield "reference,customer,issued,amount,memo"
    for n in range(INVOICES):
        yield f"INV-{n:08d},C{n * 31 % 40_000:06d},2024-03-{n % 28 + 1:02d},{amount_of(n)},Order {n} net 30 days"


def bank_statement(lines):
    rng = random.Random(3)
    yield "reference,paid"
    for _ in range(lines):
        n = rng.randrange(INVOICES + 5000)
        yield f"INV-{n:08d},{amount_of(n) if rng.random() < 0.97 else '10.00'}"


class Reconciler:
    def __init__(self):
        self.by_reference = {}
        self.outcomes = Counter()

    def load(self, rows):
        for row in rows:
            invoice = Invoice(row["customer"], row["issued"], Decimal(row["amount"]), row["memo"])
            self.by_reference[row["reference"]] = invoice

    def match(self, rows):
        while (row := next(rows, None)) is not None:
            invoice = self.by_reference.get(row["reference"])
            if invoice is None:
                self.outcomes["unknown reference"] += 1
            else:
                self.outcomes["settled" if Decimal(row["paid"]) == invoice.amount else "wrong amount"] += 1


def main():
    job = Reconciler()
    job.load(csv.DictReader(invoice_export()))
    job.match(csv.DictReader(bank_statement(500_000)))
    for outcome, count in job.outcomes.most_common():
        print(f"{outcome:>18}: {count}")


if __name__ == "__main__":
    main()
