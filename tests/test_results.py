import json

from mahalo import results
from mahalo.config import Config
from mahalo.pipeline import Pipeline
from mahalo.records.messages import Decoder
from tests.records.rows import Message, as_messages


def test_result_messages_have_ids_from_their_position():
    values = [Message([[1], [2]], b"a"), b"torn", Message([3], b'"q"')]
    [batch] = Decoder(Config().input).batches(as_messages(values))
    result = Pipeline(Config(), "t[7]").process(batch).result
    found = list(map(json.loads, results.messages(batch, result, "t[7]")))
    assert [row["id"] for row in found] == ["t[7]@0.0", "t[7]@0.1", "t[7]@1.0", "t[7]@2.0"]
    assert [(row["key"], row["reason"]) for row in found[2:]] == [(None, "malformed"), ('"q"', None)]
