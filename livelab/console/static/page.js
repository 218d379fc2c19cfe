// The two things that every part of the console asks of the page.

/**
 * Make an element. Strings among the children become text nodes, so nothing is read as markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties or just a class name
 * @param {(Node | string)[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  element.append(...children);
  return element;
}

/**
 * Run a module in a worker. It starts from a blob so as to share the page's origin and cookies.
 * @param {string} module
 * @param {(reason: string) => void} fail hears of any error that the worker does not catch
 */
export function startWorker(module, fail) {
  const source = `import "${module}"; onunhandledrejection = (event) => reportError(event.reason);`;
  const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  const worker = new Worker(url, { type: "module" });
  URL.revokeObjectURL(url);
  worker.onerror = (event) => {
    event.preventDefault();
    fail(event.message ?? "the browser would not start a worker");
  };
  return worker;
}
