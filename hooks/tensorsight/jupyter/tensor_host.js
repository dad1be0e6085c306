/** Puts the tensor viewer into a notebook's output. It is appended to the viewer's script, which declares `mount`. */

/**
 * @typedef {object} Model
 * @property {(name: string) => string} get
 * @property {(message: object) => void} send
 * @property {(event: string, callback: (message: {id: number, answer: object}) => void) => void} on
 */

/** @param {typeof import("../view/tensor.js").mount} mount @param {string} css */
export function widget(mount, css) {
  return {
    /** @param {{model: Model, el: HTMLElement}} context */
    render({ model, el }) {
      const style = Object.assign(document.createElement("style"), { textContent: css });
      const box = document.createElement("div");
      box.style.cssText = "height: 460px; min-height: 240px; resize: vertical; overflow: hidden";
      el.append(style, box);
      /** @type {{id: number, deliver(answer: object): void} | undefined} Other views of it get answers too. */
      let waiting;
      model.on("msg:custom", ({ id, answer }) => id === waiting?.id && waiting.deliver(answer));
      const viewer = mount(box, {
        name: model.get("name"),
        ask: (question) =>
          new Promise((deliver) => {
            waiting = { id: Math.random(), deliver };
            model.send({ id: waiting.id, question });
          }),
      });
      viewer.refresh();
      return viewer.dispose;
    },
  };
}
