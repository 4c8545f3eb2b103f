"""Reads Kafka properties files, as people and their editors save them."""

import re

from tidegate.files import java_properties
from tidegate.files.text import BLANK, FilePath, Lines, UnreadableFile, read_lines
from tidegate.topology.kafka.secret_settings import is_secret

_SETTING = re.compile(
    r"""(?P<name> [A-Za-z][\w-]*(?:\.[\w-]+)+ | [a-z_]+(?=\s*[=:]) )
        (?: \s*[=:]\s* | \s+ ) (?P<value>.*)""",
    re.VERBOSE,
)
_SECTION = re.compile(r"\[[\w .-]+\]")


def read_properties(path: FilePath) -> dict[str, str]:
    """The librdkafka settings of a properties file; a Java client's file is translated.

    As in kcat, the last of a repeated name counts, and a secret is taken as it stands: its `#`
    and backslashes belong to it. Errors never quote a value.
    """
    settings: dict[str, str] = {}
    line_of: dict[str, int] = {}
    for position, (number, line) in enumerate(_logical_lines(path)):
        if _SECTION.fullmatch(line):
            if position == 0:
                continue
            raise UnreadableFile(
                path, number, "these settings govern every client: remove this [section]"
            )
        if (setting := _SETTING.fullmatch(line)) is None:
            raise UnreadableFile(path, number, "expected name=value, or a comment after #")
        name, value = setting["name"].lower(), setting["value"]
        if not is_secret(name):
            value = _bare(value)
        elif re.fullmatch(r"""(["'])\1.*\1\1""", value):
            value = value[1:-1]
        elif re.fullmatch(r"""(["']).*\1""", value):
            cause = f"{name} is in quotes: remove them, or double them if they are part of it"
            raise UnreadableFile(path, number, cause)
        settings[name] = value
        line_of[name] = number
    try:
        return java_properties.translated(settings)
    except java_properties.Untranslatable as error:
        raise UnreadableFile(path, line_of[error.name], str(error)) from None


def _logical_lines(path: FilePath) -> Lines:
    """Lines without comments and margins, joined where one ends in a backslash."""
    lines = read_lines(path)
    for number, raw in lines:
        line = raw.strip(BLANK)
        if not line or line.startswith(("#", "!", ";")):
            continue
        while (len(line) - len(line.rstrip("\\"))) % 2:
            following = next(lines, (0, ""))[1]
            if re.match(r"[a-z]+(\.[a-z]+)+\s*=", following):
                raise UnreadableFile(
                    path,
                    number,
                    "the backslash at the end would swallow the next setting: "
                    "remove it, or indent the next line if it does continue this one",
                )
            line = line[:-1] + following.strip(BLANK)
        yield number, line.rstrip(BLANK)


def _bare(value: str) -> str:
    """Without the trailing comment or the quotes that people add from habit."""
    if quoted := re.fullmatch(r"""(["'])(.*?)\1(\s+#.*)?""", value):
        return quoted[2]
    return re.sub(r"\s+#(\s.*)?$", "", value)
