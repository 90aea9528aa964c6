"""Draws a QR code in a terminal."""

import io
import sys

import click
import segno


def print_qr_code(text: str) -> None:
    """It is drawn light on black whatever the terminal's theme, since some cameras cannot read the reverse."""
    if not sys.stdout.encoding.lower().startswith("utf"):
        return
    segno.make(text, error="l", micro=False).terminal(drawing := io.StringIO(), border=2, compact=True)
    for line in drawing.getvalue().splitlines():
        click.secho(line, fg="bright_white", bg="black")
    click.echo()
