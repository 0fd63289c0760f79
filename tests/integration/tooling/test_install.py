"""What `meson install` gives. `./dev package check` tries the Debian packages and the wheel."""

import os
import re
import subprocess

import pytest
import tensord
from harness import BUILD, PATIENCE, ROOT, Ctl

pytestmark = pytest.mark.skipif(
    "TENSORD_SANITIZER" in os.environ, reason="a sanitized build is not for installing"
)
PAGES = ["man1/tensorctl.1", "man8/tensord.8", "man5/tensord.conf.5", "man5/tensord-cluster.conf.5"]


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage, build = tmp_path_factory.mktemp("stage"), tmp_path_factory.mktemp("build")
    # The log of a real installation must stay, since `ninja uninstall` reads it.
    for folder in ("meson-logs", "meson-private"):
        (build / folder).mkdir()
    for path in [*BUILD.iterdir(), *(BUILD / "meson-private").iterdir()]:
        link = build / path.relative_to(BUILD)
        if not link.exists():
            link.symlink_to(path)
    output("meson", "install", "-C", build, "--no-rebuild", "--destdir", stage)
    return next(stage.rglob("bin/tensorctl")).parents[1]


def render(prefix, page, columns=78):
    options = ["-man", "-t", "-ww", "-Tascii", "-P-cbou", f"-rLL={columns}n"]
    return output("groff", *options, prefix / "share/man" / page)


def text_of(prefix, page):
    return " ".join(render(prefix, page, 2000).split())


def test_each_file_is_where_its_reader_looks(prefix):
    paths = ["bin/tensord", "include/tensord.h", "lib/systemd/system/tensord@.service"]
    paths += ["lib/sysusers.d/tensord.conf", "share/tensord/worker.conf"]
    paths += ["share/doc/tensord/docs/install.md"]
    for program in ("tensorctl", "tensord"):
        paths += [f"share/bash-completion/completions/{program}"]
        paths += [f"share/zsh/site-functions/_{program}"]
        paths += [f"share/fish/vendor_completions.d/{program}.fish"]
    assert [path for path in paths if not (prefix / path).is_file()] == []
    assert list(prefix.rglob("libtensord.so.0"))
    assert not list(prefix.rglob("__pycache__"))


def test_the_demo_runs_from_the_installed_files_alone(prefix, tmp_path):
    if not os.path.isdir("/usr/share/datasets/fashion-mnist"):
        pytest.skip("dataset-fashion-mnist is not installed")
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "IMAGES": "2000", "TMPDIR": str(tmp_path)}
    printed = output(prefix / "share/tensord/examples/fashion-mnist/demo.sh", env=env, cwd=tmp_path)
    assert float(re.search(r"test accuracy (.*)%", printed)[1]) > 60


def test_the_client_needs_no_blas_lua_or_cuda(prefix):
    for program in (prefix / "bin/tensorctl", next(prefix.rglob("libtensord.so.0"))):
        needed = output("ldd", program)
        assert "libssl" in needed
        assert not re.search("blas|lua|cuda|sleef", re.sub("=>.*", "", needed))


@pytest.mark.parametrize("page", PAGES)
def test_a_man_page_renders_without_warnings(prefix, page):
    assert "SEE ALSO" in render(prefix, page)


def test_the_man_page_has_each_commands_help_word_for_word(prefix):
    page = text_of(prefix, PAGES[0])
    for command in Ctl().json("help"):
        texts = [f"tensorctl {command['name']} {command['usage']}", command["summary"][1:]]
        texts += [command["details"] or "", command["examples"]]
        texts += [f"{o['name']} {o['value'] or ''} {o['summary']}" for o in command["options"]]
        assert [text for text in texts if " ".join(text.split()) not in page] == []


def test_the_man_pages_have_every_key(prefix):
    source = (ROOT / "daemon/server/config.c").read_text()
    keys = re.findall(r'\{"([a-z-]+)", [A-Z]+, AT', source)
    page = text_of(prefix, PAGES[2])
    assert len(keys) > 30
    assert [key for key in keys if f" {key} = " not in page] == []

    lists = re.findall(r"keys\[\] = \{(.*)\}", (ROOT / "common/cluster.c").read_text())
    keys = re.findall(r'"(.*?)"', "".join(lists))
    page = text_of(prefix, PAGES[3])
    assert "address" in keys
    assert [key for key in keys if f" {key} = " not in page] == []


def test_the_python_package_has_the_programs_version():
    assert Ctl()("--version") == f"tensorctl {tensord.__version__}"
