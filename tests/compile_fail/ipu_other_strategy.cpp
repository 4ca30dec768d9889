// expect-error: fulmen: this accelerator, strategy and precision do not work together
#include <fulmen/ipu.hpp>
#include <fulmen/trainer.hpp>

void use() {
#ifdef CORRECTED
  const fulmen::Trainer<fulmen::EmulatedIpu, fulmen::IpuStrategy> trainer;
#else
  const fulmen::Trainer<fulmen::EmulatedIpu, fulmen::SingleDevice> trainer;
#endif
}
