/* Each call but the last two returns a status, and throws nothing. After one that fails, fulmen_error tells why, and a
 * wrong argument has changed nothing. Arrays are not copied, and not kept after the call. Use a trainer from one thread
 * at a time. That thread's floating-point traps are off during a call.
 */
#ifndef FULMEN_C_H
#define FULMEN_C_H

#include <ATen/dlpack.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*): this is C */

enum fulmen_status {
  FULMEN_OK,
  FULMEN_MISCONFIGURED, /* A setting, an argument or an array is wrong. */
  FULMEN_IO_ERROR,      /* A file could not be read or written. */
  FULMEN_FAILED         /* Anything else, such as an error of LibTorch's or of another rank. */
};

typedef struct fulmen_trainer fulmen_trainer;

/* Makes the trainer that a YAML file describes. If its folder has a checkpoint, it goes on from there. */
int fulmen_create(const char* config, fulmen_trainer** trainer);

/* Trains on one batch. `loss` may be null. */
int fulmen_step(fulmen_trainer* trainer, const DLTensor* inputs, const DLTensor* targets, double* loss);

/* Evaluates one batch, and logs its loss as val_loss. `loss` may be null. */
int fulmen_validate(fulmen_trainer* trainer, const DLTensor* inputs, const DLTensor* targets, double* loss);

/* Writes what the model gives in eval mode into the memory of `outputs`. */
int fulmen_predict(fulmen_trainer* trainer, const DLTensor* inputs, const DLTensor* outputs);

/* Hands a number of yours to the loggers. */
int fulmen_log(fulmen_trainer* trainer, const char* name, double value);

/* Writes a checkpoint now, beside the trainer's own. fulmen_create finds it only in the run's folder. */
int fulmen_save(fulmen_trainer* trainer, const char* path);

/* Writes the model as its extension says: weights as .safetensors or .pt, or for inputs like `example` a function as
   .c or .onnx. For weights, `example` may be null. In ONNX, the number of rows is free if the model allows it. */
int fulmen_export(fulmen_trainer* trainer, const char* path, const DLTensor* example);

/* The updates so far, those before a resume included, and whether a limit such as max_steps is reached. Either may be
   null. */
int fulmen_progress(fulmen_trainer* trainer, int64_t* global_step, int* should_stop);

/* Writes the last checkpoint and closes the logs. From then on, only fulmen_destroy takes the trainer. */
int fulmen_finish(fulmen_trainer* trainer);

/* Frees a trainer, finished or not. Null is allowed. */
void fulmen_destroy(fulmen_trainer* trainer);

/* The message of this thread's latest call that has failed. It lasts until the next one fails. */
const char* fulmen_error(void);

/* NOLINTEND(modernize-*) */

#ifdef __cplusplus
}
#endif

#endif
