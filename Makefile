SHELL := bash

.PHONY: setup demo test browser open3d clean

setup:
	scripts/setup.sh

demo: setup
	. .venv/ros.sh && python -m cityvg_ros.demo out/demo.png

# The viewer's tests need Chromium. Where it cannot be installed, they are skipped and say so.
browser:
	@if command -v chromium chromium-browser google-chrome >/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && grep -qx ID=debian /etc/os-release; then \
	  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium >/dev/null; \
	else echo "There is no chromium on PATH, so the browser tests will be skipped. Install it to run them."; fi

# Open3D needs these system libraries. Where they cannot be installed, the tests of ICP are skipped and say so.
open3d: setup
	@if .venv/bin/python -c 'import open3d' 2>/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
	  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends libusb-1.0-0 libgl1 libegl1 libidn2-0 >/dev/null; \
	else echo "Open3D cannot be imported, so the tests of ICP will be skipped. \`cityvg doctor\` says why."; fi

# The tests run as nicely as the nodes' mapping threads, which would otherwise starve beside them.
test: setup browser open3d
	. .venv/ros.sh && python -c 'from cityvg_ros.models.runtime import model_folder as fetch; fetch("google/flan-t5-small"); fetch("HuggingFaceTB/SmolVLM-256M-Instruct")'
	. .venv/ros.sh && ruff check . && ruff format --check . && mypy && lint-imports --no-cache
	. .venv/ros.sh && OMP_WAIT_POLICY=PASSIVE nice -n 10 python -m pytest --numprocesses 2 --dist loadfile

clean:
	rm -rf .venv out cityvg_ros.egg-info
