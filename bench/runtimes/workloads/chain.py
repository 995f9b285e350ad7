"""main, outer, middle and inner, each behind one of CPython's trampolines for perf."""


def inner(x: int) -> int:
    return (x * 31 + 7) % 1000003


def middle(x: int) -> int:
    return inner(x) ^ inner(x + 1)


def outer(x: int) -> int:
    for _ in range(1000):
        x += middle(x)
    return x % 1000003


def main() -> None:
    x = outer(1)
    print("ready", flush=True)
    while True:
        x = outer(x)


main()
