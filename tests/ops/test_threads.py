from ops import threads


def test_map_parallel_preserves_order_when_nested():
    actual = threads.map_parallel(
        lambda i: threads.map_parallel(lambda j: i * j, range(5)), range(9)
    )
    assert actual == [[i * j for j in range(5)] for i in range(9)]
