"""The classes that FLARE ships to its server and its sites."""

import json
import time
from pathlib import Path

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.np.constants import NPConstants
from nvflare.app_common.workflows.fedavg import FedAvg


class TimedFedAvg(FedAvg):
    """FLARE's own FedAvg, which loads the model once and saves it at the end of every round."""

    def __init__(self, parameters, report, tuned, num_clients, num_rounds):
        quick = {"task_check_period": 0.002, "persistor_id": ""} if tuned else {}
        super().__init__(num_clients=num_clients, num_rounds=num_rounds, **quick)
        # FLARE finds the arguments of a component in attributes of the same names.
        self.parameters, self.report, self.tuned = parameters, report, tuned
        self.round_ends = []

    def load_model(self):
        if self.tuned:
            # task_check_period never reaches the loop that notices finished tasks: FLARE 2.9 sets
            # it there without the underscore. No round could take less than 0.2 s without this.
            self.communicator._task_check_period = self._task_check_period
        weights = np.zeros(self.parameters, np.float32)
        return FLModel(ParamsType.FULL, {NPConstants.NUMPY_KEY: weights})

    def save_model(self, model):
        if not self.tuned:
            super().save_model(model)
        self.round_ends.append(time.monotonic())
        if len(self.round_ends) == self.num_rounds:
            weights = model.params[NPConstants.NUMPY_KEY]
            report = {"round_ends": self.round_ends, "size": weights.size}
            report |= {"dtype": str(weights.dtype)}
            report |= {"min": float(weights.min()), "max": float(weights.max())}
            Path(self.report).write_text(json.dumps(report))


class AddConstant(Executor):
    """Answers in the thread that fetched the task, where the Client API polls twice a second."""

    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        constant = int(fl_ctx.get_identity_name().removeprefix("site-")) ** 2
        arrays = {name: array + constant for name, array in from_shareable(shareable).data.items()}
        return DXO(DataKind.WEIGHTS, arrays).to_shareable()
