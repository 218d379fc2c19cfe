// What anywidget loads. It gives up on a module that takes 2 s, so the real one loads later.
// `widget.py` writes that module's URL in.

const url = "MODULE";

export default () => {
  /** The widget's own model. A view's would lose its listeners with the view. @type {Model} */
  let model;
  return {
    initialize(/** @type {{model: Model}} */ widget) {
      model = widget.model;
    },
    render: async (/** @type {View} */ view) => (await import(url)).render({ ...view, model }),
  };
};
