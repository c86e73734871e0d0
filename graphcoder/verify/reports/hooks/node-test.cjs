// A reporter for node:test that prints nothing.
'use strict'
const path = require('path')
const { Report, withoutStack } = require('./report.cjs')

module.exports = async function* (events) {
  const report = new Report()
  const titles = []
  const printed = {}
  for await (const { type, data } of events) {
    const file = data.file && path.resolve(data.file)
    if (type === 'test:stderr') printed[file] = ((printed[file] || '') + data.message).slice(-20000)
    if (type === 'test:start') titles.splice(data.nesting, Infinity, data.name)
    if (type !== 'test:pass' && type !== 'test:fail') continue
    const { error, type: kind } = data.details
    const isOwn = error && error.failureType !== 'subtestsFailed'
    if (data.nesting === 0 && path.resolve(data.name) === file) {
      // Node lists a file that has no test, or that fails outside its tests, as a test.
      const thrown = /^\w*Error\b[^]*/m.exec(printed[file] || '')
      const outcome = report.tests.some(test => test.file === file) ? 'failed' : 'unloaded'
      if (isOwn) report.add(file, [], outcome, [thrown ? withoutStack(thrown[0]) : error.message])
    } else if (kind !== 'suite' || isOwn) {
      const isSkipped = [data.skip, data.todo].some(reason => reason || reason === '')
      const outcome = isSkipped ? 'skipped' : error ? 'failed' : 'passed'
      const errors = isOwn ? [error.cause || error] : []
      report.add(file, [...titles.slice(0, data.nesting), data.name], outcome, errors)
    }
  }
  report.end()
}
