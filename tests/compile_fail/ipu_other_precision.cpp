// expect-error: fulmen: this accelerator, strategy and precision do not work together
#include <fulmen/ipu.hpp>
#include <fulmen/trainer.hpp>

void use() {
#ifdef CORRECTED
  const fulmen::Trainer<fulmen::EmulatedIpu, fulmen::IpuStrategy, fulmen::IpuPrecision<16>> trainer;
#else
  const fulmen::Trainer<fulmen::EmulatedIpu, fulmen::IpuStrategy, fulmen::Fp32> trainer;
#endif
}
