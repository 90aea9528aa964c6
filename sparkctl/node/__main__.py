"""The zip application's entry. Each role imports only what it needs, since most of them stay resident."""

import sys


def main() -> None:
    role, *arguments = sys.argv[1:]
    if role == "agent":
        from sparkctl.node.agent import serve

        serve()
    elif role == "keeper":
        from sparkctl.node.keeper import keep

        keep(arguments[0])
    elif role == "keepers":
        from sparkctl.node import keepers

        keepers.serve(*arguments)
    elif role == "guard":
        from sparkctl.node.guard.loop import stand_guard

        stand_guard()
    elif role == "witness":
        from sparkctl.node.power.witness_process import stand_witness

        stand_witness()
    else:
        sys.exit(f"unknown role: {role}")


if __name__ == "__main__":
    main()
