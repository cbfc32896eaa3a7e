SHELL := bash

.PHONY: setup demo test clean

setup:
	scripts/setup.sh

demo: setup
	. .venv/ros.sh && python -m cityvg_ros.demo out/demo.png

test: setup
	. .venv/ros.sh && python -c 'from cityvg_ros.models.runtime import model_folder as fetch; fetch("google/flan-t5-small"); fetch("HuggingFaceTB/SmolVLM-256M-Instruct")'
	. .venv/ros.sh && ruff check . && ruff format --check . && mypy && lint-imports --no-cache
	. .venv/ros.sh && OMP_WAIT_POLICY=PASSIVE python -m pytest --numprocesses 2 --dist loadfile

clean:
	rm -rf .venv out cityvg_ros.egg-info
