"""Watching a command that a test has launched."""

import psutil

from tests.support.waiting import wait_until


def says(process, text):
    wait_until(lambda: text in process.output or not process.running, 120, lambda: process.output)
    assert text in process.output


def leaves_nothing(process, number):
    children = psutil.Process(process.popen.pid).children(recursive=True)
    assert children
    process.popen.send_signal(number)
    status = process.wait()
    wait_until(lambda: not any(map(is_alive, children)), 10, "its children to end")
    return status


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
