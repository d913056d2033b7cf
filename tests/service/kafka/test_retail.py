"""All of retail.dat through a real broker, with a `kill -9`."""

import json
import random
import signal
import time
from collections import Counter

import pandas as pd
from mlxtend.frequent_patterns import fpgrowth
from mlxtend.preprocessing import TransactionEncoder

from streamer import mine
from streamer.model.messages import decode_message, encode_message
from streamer.model.verification_snapshot import VerificationSnapshot
from streamer.service.kafka.input_checkpoint import KAFKA_NAMESPACE, decode_input_checkpoint
from streamer.service.storage.state_store import StateStore
from tests.support import oracle
from tests.support.processes import ServiceProcess, run_streamer, wait_until
from tests.support.topics import Topics, apply_updates

WINDOW_SIZE = 60_000
PADDED_RECORD_INDEX = 55_000


def mine_with_mlxtend(baskets, min_count):
    """Return the rules with a confidence of at least 1/2, as `oracle.mine_rules` does."""
    item_counts = Counter(item for basket in baskets for item in basket)
    # Infrequent items are in no rule, and would make the dense matrix 1 GB.
    rows = [[item for item in basket if item_counts[item] >= min_count] for basket in baskets]
    encoder = TransactionEncoder()
    frame = pd.DataFrame(encoder.fit_transform(rows), columns=encoder.columns_)
    itemsets = fpgrowth(frame, (min_count - 0.5) / len(baskets), use_colnames=True)
    counts = {row.itemsets: round(row.support * len(baskets)) for row in itemsets.itertuples()}
    return {
        (antecedent, consequent): (count, counts[antecedent], counts[consequent], len(baskets))
        for itemset, count in counts.items()
        for antecedent in oracle.iterate_subsets(itemset)
        if (consequent := itemset - antecedent) and 2 * count >= counts[antecedent]
    }


def produce_baskets(topics, baskets):
    """Send one basket a record, 1 ms apart, to three partitions of unequal size."""
    partitions = random.Random(1).choices(range(3), [6, 3, 1], k=len(baskets))
    start_ms = int(time.time() * 1000) - len(baskets)
    with topics.open_producer(linger_ms=20, batch_size=2**18) as producer:
        futures = []
        for index, (items, partition) in enumerate(zip(baskets, partitions, strict=True)):
            value = json.dumps({"id": index, "items": items}).encode()
            if index == PADDED_RECORD_INDEX:
                value = value.ljust(200_000)
            futures.append(
                producer.send(
                    topics.events_topic, value, partition=partition, timestamp_ms=start_ms + index
                )
            )
        producer.flush()
        for future in futures:
            future.get()


def test_retail_backlog_on_three_partitions_with_kill_keeps_last_baskets(
    topics, get_data_path, tmp_path
):
    baskets = [line.split() for line in get_data_path("retail.dat").read_text().splitlines()]
    expected_baskets, first_live_index = baskets[-WINDOW_SIZE:], len(baskets) - WINDOW_SIZE
    topics.create_topic(partitions=3)
    produce_baskets(topics, baskets)

    flags = (*topics.flags, "--window", WINDOW_SIZE, "--min-support", "0.002", "--tolerance", "0")
    # The first process cannot pass the padded record, so even a late kill is in mid-backlog.
    with ServiceProcess(tmp_path / "state", *flags, "--max-decompressed-bytes", 100_000) as service:
        wait_until(lambda: sum(service.get_status()["kafka"]["offsets"]) > first_live_index, 120)
        service.kill()
        # Read a copy, so that the restart still has to recover the write-ahead log.
        with StateStore(service.state.copy(tmp_path / "copy"), create=False) as store:
            committed_count = sum(
                decode_input_checkpoint(store.read_source_state(KAFKA_NAMESPACE)).offsets.values()
            )
        print(f"killed after {committed_count:,} of {len(baskets):,} records")
        assert first_live_index < committed_count <= PADDED_RECORD_INDEX < len(baskets)

        service.start(*flags)
        rules = topics.read_published_rules(service)
        snapshot = VerificationSnapshot.decode(
            service.http.get("/v1/verify").raise_for_status().content
        )

    assert list(map(set, snapshot.to_basket_table())) == list(map(set, expected_baskets))
    expected_rules = mine_with_mlxtend(expected_baskets, min_count=120)
    assert len(expected_rules) > 1000
    assert rules == expected_rules


def test_retail_live_with_deletes_and_kill_equals_batch_mining(broker, get_data_path, tmp_path):
    generator = random.Random(2)
    events, window = [], {}
    for index, line in enumerate(get_data_path("retail.dat").read_text().splitlines()):
        events.append({"id": index, "items": line.split()})
        window[index] = line.split()
        if len(window) > WINDOW_SIZE:
            del window[next(iter(window))]
        if index % 25 == 0:
            deleted_id = generator.randint(0, index)
            events.append({"op": "delete", "id": deleted_id})
            window.pop(deleted_id, None)

    topics = Topics(broker.address)
    topics.create_topic()
    flags = (*topics.flags, "--window", WINDOW_SIZE, "--min-support", "0.001", "--tolerance", "0")
    with ServiceProcess(tmp_path / "state", *flags) as service:
        topics.send_records(events[:30_000])
        topics.wait_until_caught_up(service)
        service.send_signal(signal.SIGSTOP)  # Accumulate lag, so that the kill interrupts a batch.
        topics.send_records(events[30_000:80_000])
        service.send_signal(signal.SIGCONT)
        wait_until(lambda: service.get_status()["kafka"]["offsets"] > [30_000])
        service.kill()
        topics.send_records(events[80_000:])
        service.start()
        assert topics.wait_until_caught_up(service)["baskets"] == len(window)
        result = run_streamer("verify", "--url", service.url)
        assert result.returncode == 0, result.stdout + result.stderr

    mined_rules = mine(window.values(), min_support=0.001, min_confidence=0.5).rules()
    assert len(mined_rules) > 1000
    rules = {rule["id"]: rule for rule in decode_message(encode_message(list(mined_rules)), list)}
    assert apply_updates(topics.read_values("updates")) == rules
    assert topics.read_rules_table() == rules
