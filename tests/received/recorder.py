"""Runs the `expunge` command, and writes down all that gRPC hands its process, after TLS.

    python recorder.py FILE [--empty-masks] ARGUMENT...

It wraps gRPC itself, so no call of the product's can go around it.
"""

import itertools
import json
import sys
import threading
from dataclasses import replace
from pathlib import Path

import grpc

from expunge.aggregation.masks import Masks
from expunge_cli import app


class Recorder(
    grpc.ServerInterceptor,
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """A line for each frame of a request or a reply, and for each call's headers and status."""

    def __init__(self, file):
        self._file, self._lock, self._calls = file, threading.Lock(), itertools.count()

    def _writer(self, side, method):
        call = {"call": next(self._calls), "side": side, "method": method.rpartition("/")[2]}

        def write(data, part="frame"):
            with self._lock:
                print(json.dumps(call | {"part": part, "data": data.hex()}), file=self._file, flush=True)
            return data

        return write

    def intercept_service(self, continuation, details):
        write = self._writer("request", details.method)
        write(as_bytes(details.invocation_metadata), "headers")
        handler = continuation(details)
        parse = handler.request_deserializer or bytes
        return handler._replace(request_deserializer=lambda data: parse(write(data)))

    def intercept_unary_unary(self, continuation, details, request):
        write, call = self._writer("reply", details.method), continuation(details, request)
        if call.exception() is None:
            write(call.result().SerializeToString())
        write(ending_of(call), "headers")
        return call

    def intercept_stream_stream(self, continuation, details, requests):
        return Replies(self._writer("reply", details.method), continuation(details, requests))

    intercept_unary_stream = intercept_stream_stream


class Replies:
    def __init__(self, write, call):
        self._write, self._call, self.cancel = write, call, call.cancel

    def __iter__(self):
        try:
            for reply in self._call:
                self._write(reply.SerializeToString())
                yield reply
        finally:
            self.cancel()
            self._write(ending_of(self._call), "headers")


def ending_of(call):
    """The headers of a call that has ended, and the words of any refusal."""
    headers = [*(call.initial_metadata() or ()), *(call.trailing_metadata() or ())]
    return as_bytes([*headers, ("", call.details() or "")])


def as_bytes(metadata):
    return b"\n".join(value if isinstance(value, bytes) else value.encode() for _, value in metadata)


def main(path, *arguments):
    serve, dial, share = grpc.server, grpc.secure_channel, Masks.share
    if arguments[0] == "--empty-masks":
        arguments = arguments[1:]
        Masks.share = lambda *given, **more: replace(share(*given, **more), streams=())
    with Path(path).open("a") as file:
        recorder = Recorder(file)
        grpc.server = lambda pool, handlers, others, **more: serve(
            pool, handlers, [recorder, *others], **more
        )
        grpc.secure_channel = lambda *given, **more: grpc.intercept_channel(dial(*given, **more), recorder)
        app(list(arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
