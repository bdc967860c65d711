from formcast.masks.sequences import common_length


def test_common_length():
    tokens = list(range(40))
    for length in range(41):
        assert common_length(tokens, [*tokens[:length], -1, 5]) == length
        assert common_length(tokens[:length], tokens) == length
