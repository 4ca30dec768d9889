import unittest

import misspellings
import reference
from project import ROOT

TABLE = (ROOT / misspellings.TABLE).read_text(encoding="utf-8")
ROWS = misspellings.rows(TABLE)

USUAL = {
    "on_train_epoch_end": "on_train_epoch_ends on_train_epochs_end on_train_epoch_finish onTrainEpochEnd OnTrainEpochEnd",
    "on_validation_batch_start": "on_valid_batch_begin on_validation_step_start validation_batch_start",
    "on_test_start": "on_testing_start on_test_begin on_test_started test_start",
    "on_predict_end": "on_prediction_end on_predict_finished",
    "on_before_optimizer_step": "on_before_optimiser_step before_optimizer_step",
    "on_save_checkpoint": "on_save_checkpoints on_checkpoint_save save_checkpoint",
    "on_log_metrics": "on_log_metric log_metrics",
    "training_step": "training_steps trainingStep trainStep on_training_step",
    "val_dataloader": "val_data_loader val_dataloaders validation_data_loader valDataloader",
    "setup": "on_setup set_up Setup",
}


class Rules(unittest.TestCase):
    def test_the_usual_mistakes_lead_to_their_hook(self):
        for hook, names in USUAL.items():
            for name in names.split():
                self.assertEqual(ROWS.get(name), hook, name)

    def test_every_hook_has_some(self):
        self.assertEqual(set(ROWS.values()), set(reference.table_names(TABLE)["HOOK"]))

    def test_ordinary_words_are_left_alone(self):
        self.assertEqual(ROWS.keys() & {"exception", "span", "error", "train_loader", "state", "step"}, set())


if __name__ == "__main__":
    unittest.main()
