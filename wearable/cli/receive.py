"""`wearable receive`, which `wearable deploy` runs on the device over ssh."""

import argparse

from wearable.deploy.protocol import receive_request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(handler=receive_request)
