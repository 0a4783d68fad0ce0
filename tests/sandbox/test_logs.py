"""The node's log buffer."""

from shunter.sandbox.node.logs import MAX_LOG_BYTES, MAX_LOG_LINES, Log


async def test_a_follower_that_falls_behind_gets_the_newest_lines_once():
    log = Log()
    log.write(b"first\nsec")
    reader = log.read(tail=None, follow=True)
    assert [line.text for line in await anext(reader)] == [b"first\n"]

    log.write(b"ond\n" + b"".join(b"%d\n" % number for number in range(MAX_LOG_LINES)))
    log.close()

    assert [int(line.text) async for lines in reader for line in lines] == list(range(MAX_LOG_LINES))


async def test_output_without_newlines_stays_within_the_limit():
    log = Log()
    for _ in range(2 * MAX_LOG_BYTES // 2**16):
        log.write(b"x" * 2**16)

    assert sum([len(line.text) async for lines in log.read(tail=None, follow=False) for line in lines]) == MAX_LOG_BYTES
