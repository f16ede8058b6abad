import itertools

CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"

_numbers = itertools.count(0x019B76DAA800 << 80)


def ulid():
    """A ULID that sorts after every one made before it."""
    number = next(_numbers)
    return "".join(CROCKFORD[number >> shift & 31] for shift in range(125, -1, -5))
