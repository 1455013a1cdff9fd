"""The package as users get it, in an environment of its own and away from the checkout."""

import json
import os
import subprocess
import sys
from importlib.metadata import version

from support.requirements import require_program
from support.speech import ROOT, SAMPLE, SAMPLE_TEXT


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def run_uv(*arguments):
    return run_command(sys.executable, "-m", "uv", *arguments)


def install_package(environment, python, requirement):
    run_uv("venv", "--no-project", "--python", python, environment)
    run_uv("pip", "install", "--python", environment, requirement)
    return environment / "bin" / "melwire"


def test_a_plain_install_on_python_3_15_is_a_light_client_that_needs_no_writable_directory(server, tmp_path):
    environment = tmp_path / "venv"
    run_uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    program = install_package(environment, "3.15", *tmp_path.glob("melwire-*.whl"))
    installed = {line.partition("==")[0] for line in run_uv("pip", "freeze", "--python", environment).splitlines()}
    assert "numba" in installed and not installed & {"onnxruntime", "fastapi", "torch"}

    # A file with the name of each cache directory prevents writes by root too.
    (package,) = environment.glob("lib/python3.15/site-packages/melwire")
    blocking_files = {module.with_name("__pycache__") for module in package.rglob("*.py")}
    for path in blocking_files:
        path.touch()
    command = [program, "transcribe", SAMPLE]
    assert (
        run_command(*command, "--server", server.get_url("grpc"), cwd=tmp_path, env={"HOME": os.devnull}) == SAMPLE_TEXT
    )
    for path in blocking_files:
        path.unlink()

    load_options = ["--server", server.get_url("ws"), "--streams", 1, "--seconds", 2, "--json", "load.json"]
    run_command(program, "load", SAMPLE, *load_options, cwd=tmp_path)
    summary = json.loads((tmp_path / "load.json").read_text())
    assert (summary["streams"], summary["failed_streams"]) == (1, 0)
    assert run_command(program, "--version") == f"melwire {version('melwire')}"

    for arguments in (["transcribe", SAMPLE], ["serve"]):
        process = subprocess.run([program, *arguments], capture_output=True, text=True, cwd=tmp_path)
        assert process.returncode == 1 and "[server]" in process.stderr and process.stderr.count("\n") == 1


def test_an_install_from_a_git_url_transcribes_with_an_embedded_server(tmp_path):
    require_program("git")
    program = install_package(tmp_path / "venv", sys.executable, f"melwire[server] @ git+file://localhost{ROOT}")
    assert run_command(program, "transcribe", SAMPLE, cwd=tmp_path) == SAMPLE_TEXT


def test_the_generated_messages_match_the_proto_file(tmp_path):
    from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

    from melwire.v1 import speech_pb2

    descriptor_path = tmp_path / "speech.pb"
    run_command(
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        "-I.",
        "-o",
        descriptor_path,
        "melwire/v1/speech.proto",
        cwd=ROOT / "proto",
    )
    (descriptor,) = FileDescriptorSet.FromString(descriptor_path.read_bytes()).file
    for field in (field for message in descriptor.message_type for field in message.field):
        field.ClearField("json_name")
    assert descriptor == FileDescriptorProto.FromString(speech_pb2.DESCRIPTOR.serialized_pb)
