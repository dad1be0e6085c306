"""The only importer of anywidget, which is optional."""

import anywidget
import traitlets

from tensorsight.jupyter.scripts import viewer_module, widget_module


class LayerView(anywidget.AnyWidget):
    _esm = widget_module()
    summary = traitlets.Unicode().tag(sync=True)  # JSON: the message's encoder need not walk it again


class TensorView(anywidget.AnyWidget):
    _esm = viewer_module()
    name = traitlets.Unicode().tag(sync=True)
