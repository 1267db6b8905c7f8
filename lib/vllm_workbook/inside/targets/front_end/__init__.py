"""The HTTP server, with its tool and reasoning parsers."""

from .target import FrontEnd

TARGET = FrontEnd()
