/** The part of anywidget's model that the console uses. */
interface Model {
  get(name: string): any;
  on(event: string, handler: (...args: any[]) => void): void;
  off(event: string, handler: (...args: any[]) => void): void;
  send(content: object, callbacks?: undefined, buffers?: ArrayBuffer[]): void;
  widget_manager: { get_model(id: string): Promise<any> };
}

/** What a view is given. `signal` aborts when it is removed, and `model` outlives it. */
interface View {
  model: Model;
  el: HTMLElement;
  signal: AbortSignal;
}

/** A JSON frame. `page.py` and `lanes.py` say what each type holds. */
type Message = { type: string; [field: string]: any };

// An audio worklet's globals, which TypeScript's DOM library leaves out.
declare const sampleRate: number;
declare class AudioWorkletProcessor {
  port: MessagePort;
}
declare function registerProcessor(name: string, processor: new (options: any) => object): void;
