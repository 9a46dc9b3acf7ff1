from benchmarks import acquisition, canaries, console, exports, omop, pipeline
from benchmarks.bench import main

main(*(module.measure for module in (pipeline, acquisition, omop, canaries, exports, console)))
