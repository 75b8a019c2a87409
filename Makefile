PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: figures test lab lint notebooks benchmarks gpu gpu-quick

figures: $(READY)  ## draw everything under figures/
	$(BIN)/cdfsl figures

test: $(READY)  ## the unit tests, then the notebooks as regression tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile
	$(BIN)/pytest --nbval notebooks

lab: $(READY)  ## open the first notebook
	$(BIN)/jupyter lab notebooks/01_data_splits.ipynb --ServerApp.root_dir=. $(LAB_OPTIONS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(READY)  ## run the notebooks and save their outputs
	$(BIN)/python scripts/run_notebooks.py notebooks/*.ipynb

benchmarks: $(READY)  ## time everything against its baseline; needs a quiet machine
	$(BIN)/python -m pip install --editable ".[benchmarks]"
	$(BIN)/python -m benchmarks

gpu: $(READY)  ## the CUDA tests, the notebooks and the GPU benchmarks; results in gpu-results/
	$(BIN)/python scripts/check_gpu.py

gpu-quick: $(READY)  ## the same with fewer benchmarks, in at most eight minutes
	$(BIN)/python scripts/check_gpu.py --quick

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
