"""`turnout tokens`, with the verbs and flags of `pulsar tokens`."""

import base64
import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

import click

from turnout.auth import tokens as jwt
from turnout.cli import flag_types, terminal_text
from turnout.cli.terminal_text import example
from turnout.errors import BadSettings

_PATH: Final = click.Path(dir_okay=False, path_type=Path)


def _key_place(place: str) -> str:
    if not (place.startswith(("file:", "env:")) or os.path.isfile(place)):
        raise ValueError("give file:PATH or env:NAME, because others can see a command line")
    return place


_KEY: Final = flag_types.ValueType("file:PATH", _key_place)
_stdin_option: Final = click.option("-i", "--stdin", "stdin", is_flag=True, help="Read the token from standard input.")
_file_option: Final = click.option("-f", "--token-file", type=_PATH, help="Read it from a file. Default: $TOKEN.")
_secret_option: Final = click.option("-sk", "--secret-key", type=_KEY, help="The secret key.")


def _algorithm_option(choices: Sequence[str], default: str | None) -> click.Option:
    names = ["-a", "--signature-algorithm", "algorithm"]
    return click.Option(names, type=click.Choice(choices), default=default, show_default=True)


@click.group(epilog=example("tokens create-secret-key --output token.key"))
def tokens() -> None:
    """Make keys, and make and check tokens."""


@tokens.command(
    params=[_algorithm_option(list(jwt.SECRET_BYTES), "HS256")],
    epilog=example("tokens create-secret-key --output token.key"),
)
@click.option("-o", "--output", type=_PATH, help="A new file for it. Default: standard output.")
@click.option("-b", "--base64", "as_base64", is_flag=True, help="Write it in base64, as for data:;base64, or env:.")
def create_secret_key(algorithm: str, output: Path | None, as_base64: bool) -> None:
    """Make a key that both signs and checks tokens."""
    key = base64.b64encode(jwt.new_secret(algorithm)) if as_base64 else jwt.new_secret(algorithm)
    if output:
        _write_new({output: key})
    elif sys.stdout.isatty() and not as_base64:
        raise click.UsageError("a key is not text: give --output or --base64")
    else:
        click.echo(key, nl=as_base64)


@tokens.command(
    params=[_algorithm_option(jwt.PAIR_ALGORITHMS, "RS256")],
    epilog=example("tokens create-key-pair --output-private-key private.key --output-public-key public.key"),
)
@click.option(
    "--output-private-key", type=_PATH, required=True, help="A new file for the private key, which signs tokens."
)
@click.option(
    "--output-public-key",
    type=_PATH,
    required=True,
    help="A new file for the public key, with which brokers check tokens.",
)
def create_key_pair(algorithm: str, output_private_key: Path, output_public_key: Path) -> None:
    """Make a pair of keys, so that brokers can check tokens but not sign them."""
    if output_private_key.resolve() == output_public_key.resolve():
        raise click.UsageError("the private key and the public key need different files")
    _write_new(dict(zip((output_private_key, output_public_key), jwt.new_pair(algorithm), strict=True)))


@tokens.command(
    params=[_algorithm_option([*jwt.SECRET_BYTES, *jwt.PAIR_ALGORITHMS], None)],
    epilog=example("tokens create --secret-key file:token.key --subject shop --expiry-time 30d"),
)
@click.option("-s", "--subject", type=flag_types.TEXT, required=True, help="The role.")
@click.option("-e", "--expiry-time", type=flag_types.SECONDS, help="How long it is valid, such as 10m or 30d.")
@_secret_option
@click.option("-pk", "--private-key", type=_KEY, help="The private key.")
@click.option("--audience", type=flag_types.TEXT, multiple=True, help="The audience, for the claim 'aud'.")
@click.option("-hs", "--headers", type=flag_types.PAIRS, multiple=True, help="Further headers, such as kid=one.")
def create(
    algorithm: str | None,
    subject: str,
    expiry_time: int | None,
    secret_key: str | None,
    private_key: str | None,
    audience: Sequence[str],
    headers: Sequence[Mapping[str, str]],
) -> None:
    """Print a token for a role."""
    if not subject:
        raise click.UsageError("--subject is empty")
    if "alg" in (further := flag_types.merged(headers)):
        raise click.UsageError("choose the algorithm with --signature-algorithm")
    claims: dict[str, object] = {"sub": subject} | ({"aud": list(audience)} if audience else {})
    if expiry_time is not None:
        claims["exp"] = int(time.time()) + expiry_time
    click.echo(_key(secret_key, private_key, "--private-key").sign(claims, algorithm, further))


@tokens.command(epilog=example("tokens show --token-file shop.token"))
@_stdin_option
@_file_option
def show(stdin: bool, token_file: Path | None) -> None:
    """Print a token's header and claims, without checking them."""
    header, claims = jwt.unverified(_token(stdin, token_file))
    click.echo(f"{_shown(header)}\n---\n{_shown(claims)}")


@tokens.command(
    params=[_algorithm_option([*jwt.SECRET_BYTES, *jwt.PAIR_ALGORITHMS], None)],
    epilog=example("tokens validate --secret-key file:token.key --token-file shop.token"),
)
@_stdin_option
@_file_option
@_secret_option
@click.option("-pk", "--public-key", type=_KEY, help="The public key.")
def validate(
    algorithm: str | None, stdin: bool, token_file: Path | None, secret_key: str | None, public_key: str | None
) -> None:
    """Check a token's signature and times, and print its claims."""
    key = _key(secret_key, public_key, "--public-key")
    if algorithm not in (None, *key.algorithms):
        raise BadSettings(f"this key is not one for {algorithm}")
    click.echo(_shown(key.verify(_token(stdin, token_file))))


def _key(secret: str | None, half: str | None, half_flag: str) -> jwt.TokenKey:
    if secret and not half:
        return jwt.TokenKey.secret(secret, "--secret-key")
    if half and not secret:
        return jwt.TokenKey.of_pair(half, half_flag, private=half_flag == "--private-key")
    raise click.UsageError(f"give either --secret-key or {half_flag}")


def _token(stdin: bool, path: Path | None) -> bytes:
    try:
        token = sys.stdin.buffer.readline() if stdin else path.read_bytes() if path else os.environb.get(b"TOKEN", b"")
    except OSError as error:
        raise BadSettings(f"cannot read {path}: {error.strerror}") from None
    if not token.strip():
        raise click.UsageError("give the token by --stdin, --token-file or $TOKEN")
    return token.strip()


def _shown(part: Mapping[str, object]) -> str:
    return terminal_text.plain(json.dumps(part))


def _write_new(files: Mapping[Path, bytes]) -> None:
    """Never replaces a key, which would void every token that it has signed."""
    written: list[Path] = []
    for path, data in files.items():
        try:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                written.append(path)
                file.write(data)
        except OSError as error:
            for each in written:
                each.unlink()
            raise BadSettings(f"cannot write {path}: {error.strerror}") from None
