// Prints the machine's rates, then a line for the fastest repetition of each benchmark.
#include <algorithm>
#include <cstdio>

#include "klrl/support/thread_pool.hpp"
#include "limits.hpp"

#define KLRL_QUOTE(name) #name
#define KLRL_NAME(name) KLRL_QUOTE(name)

namespace klrl::bench {
namespace {

class ShareReporter : public benchmark::BenchmarkReporter {
  bool ReportContext(const Context&) override {
    const Rates& rates = machine_rates();
    std::printf(
        "\nInstruction set %s, one core, in 10⁹ a second: %.1f multiply-adds, %.2f exps (%.2f in "
        "float32), "
        "%.0f bytes from L2, %.0f from memory\n%-48s%15s%15s%10s\n",
        KLRL_NAME(KLRL_ISA), rates.multiply_adds / 1e9, rates.exps / 1e9, rates.float_exps / 1e9,
        rates.cache_bytes / 1e9, rates.memory_bytes / 1e9, "Benchmark", "µs a call ", "ns an item",
        "of limit");
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    const auto seconds = [](const Run& run) { return run.cpu_accumulated_time / run.iterations; };
    const Run& run = *std::ranges::min_element(runs, {}, seconds);
    if (run.run_type == Run::RT_Aggregate) return;
    std::printf("%-48s%13.2f ", run.benchmark_name().c_str(), 1e6 * seconds(run));
    if (run.counters.contains("each")) {
      std::printf("%15.2f", 1e9 / run.counters.at("each"));
    } else {
      std::printf("%15s", "");
    }
    if (run.counters.contains("limit")) std::printf("%9.0f%%", 100 * run.counters.at("limit"));
    std::printf("\n");
    std::fflush(stdout);
  }
};

}  // namespace
}  // namespace klrl::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  klrl::set_num_threads(1);
  klrl::bench::ShareReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter);
}
